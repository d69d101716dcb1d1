family: qwen3 * thinking
unless: [coder, vl, next, omni, max, no thinking, non thinking]
source: "QwenLM/Qwen3 README (publisher's text, grade A)"
defaults: {temperature: 0.6, top_p: 0.95, top_k: 20, min_p: 0}
tool_calls: hermes
reasoning: {format: think, when: always, prefilled: true}
template: {bos: false}
