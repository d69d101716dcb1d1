family: [mistral-small-3.2, mistral-small * 2506]
extends: mistral
source: "A 2025 survey of model cards (second-hand, grade B)"
defaults: {temperature: 0.15}
tool_calls: mistral
reasoning: {when: never}
