# Qwen's sources disagree on the temperature: the model cards say 1.0.
family: qwen3-vl * thinking
source: "QwenLM/Qwen3-VL README (publisher's text, grade A)"
defaults: {temperature: 0.6, top_p: 0.95, top_k: 20, presence_penalty: 0, repetition_penalty: 1.0}
tool_calls: hermes
reasoning: {format: think, when: always, prefilled: true}
template: {bos: false}
