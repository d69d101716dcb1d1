family: qwq
unless: preview
source: "QwenLM/QwQ README (publisher's text, grade A)"
defaults: {temperature: 0.6, top_p: 0.95, top_k: 40, min_p: 0}
warn_on_greedy: true
tool_calls: hermes
reasoning: {format: think, when: always, prefilled: true}
template: {bos: false}
