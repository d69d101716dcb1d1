# Its system prompt asks for the thinking, and there is no switch.
family: magistral
extends: mistral
source: "A 2025 survey of model cards, and Unsloth's defaults for 2509 (second-hand, grade B)"
defaults: {temperature: 0.7, top_p: 0.95}
tool_calls: mistral
reasoning: {format: mistral, when: always}
