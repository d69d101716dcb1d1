family: magistral * 2506
extends: magistral
source: "A 2025 survey of model cards (second-hand, grade B)"
tool_calls: mistral
reasoning: {format: think}
