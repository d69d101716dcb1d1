# Its GGUF files say 1B.
family: [k2-horizon-0.9b, k2-horizon-1b]
extends: k2-horizon
source: "ifm-ai/k2-horizon-local-deploy-skill (publisher's text, grade A)"
defaults: {temperature: 0.6}
