family: [qwen3, qwen3-0.6b, qwen3-1.7b]
unless: ["2507", coder, vl, next, omni, max]
source: "QwenLM/Qwen3 README and the Qwen3-235B-A22B model card (publisher's text, grade A)"
defaults: {temperature: 0.7, top_p: 0.8, top_k: 20, min_p: 0}
thinking:
  defaults: {temperature: 0.6, top_p: 0.95}
  warn_on_greedy: true
tool_calls: hermes
reasoning: {format: think, when: by_default, slash: anywhere}
template: {bos: false}
variants:
  no-thinking: {reasoning: {default: false}}
