family: devstral * 2505
extends: mistral
source: "A 2025 survey of model cards (second-hand example, grade B)"
defaults: {temperature: 0.15}
tool_calls: mistral
reasoning: {when: never}
