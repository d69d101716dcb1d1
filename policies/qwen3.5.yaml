family: qwen3.5
unless: omni
source: "Qwen3.5-4B model card, general-task presets (publisher's text, grade A)"
defaults:
  {temperature: 0.7, top_p: 0.8, top_k: 20, min_p: 0, presence_penalty: 1.5, repetition_penalty: 1}
thinking:
  defaults: {temperature: 1.0, top_p: 0.95}
tool_calls: xml
reasoning: {format: think, when: by_default, prefilled: true}
template:
  roles: [system, user, assistant, tool]
  system: first
  needs_user: true
  tool_arguments: object
  bos: false
variants:
  no-thinking: {reasoning: {default: false}}
  coding:
    reasoning: {default: true}
    thinking:
      defaults: {temperature: 0.6, top_p: 0.95, presence_penalty: 0}
