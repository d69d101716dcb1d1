family: [qwen3 * instruct * 2507, qwen3 * 2507 * instruct]
unless: [coder, vl, next, omni]
source: "QwenLM/Qwen3 README (publisher's text, grade A)"
defaults: {temperature: 0.7, top_p: 0.8, top_k: 20, min_p: 0}
tool_calls: hermes
reasoning: {when: never}
template: {bos: false}
