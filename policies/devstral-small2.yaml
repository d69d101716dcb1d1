family: [devstral-small-2, devstral-small * 2512]
extends: mistral
source: "Devstral-Small-2-24B-Instruct-2512 model card (publisher's example, grade A)"
defaults: {temperature: 0.15}
tool_calls: mistral
reasoning: {when: never}
