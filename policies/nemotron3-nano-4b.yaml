family: nemotron-3-nano * 4b
extends: nemotron3-nano
source: "Nemotron 3 Nano 4B model card (publisher's text, grade A)"
thinking:
  defaults: {top_p: 0.95}
