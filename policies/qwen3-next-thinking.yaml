family: qwen3-next * thinking
source: "Qwen3-Next-80B-A3B-Thinking model card (publisher's text, grade A)"
defaults: {temperature: 0.6, top_p: 0.95, top_k: 20, min_p: 0}
tool_calls: hermes
reasoning: {format: think, when: always, prefilled: true}
template: {bos: false}
