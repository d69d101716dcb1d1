family: qwen3-vl
source: "QwenLM/Qwen3-VL README, the vision preset (publisher's text, grade A)"
defaults: {temperature: 0.7, top_p: 0.8, top_k: 20, presence_penalty: 1.5, repetition_penalty: 1.0}
tool_calls: hermes
reasoning: {when: never}
template: {bos: false}
variants:
  text: {defaults: {temperature: 1.0, top_p: 1.0, top_k: 40, presence_penalty: 2.0}}
