from sampleguard.cli import main

main()
