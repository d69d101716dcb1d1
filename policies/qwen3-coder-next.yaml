family: qwen3-coder-next
source: "docker/model-cards, ai/qwen3-coder-next.md (second-hand, grade B)"
defaults: {temperature: 1.0, top_p: 0.95, top_k: 40}
tool_calls: xml
reasoning: {when: never}
template: {bos: false}
