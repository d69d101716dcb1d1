# The call format and the pre-filled block are second-hand, from a port of the chat template.
family: lfm3-1.7b
source: "Liquid4All/docs, LFM3-1.7B (publisher's text, grade A)"
defaults: {temperature: 0.1, top_k: 50, repetition_penalty: 1.1}
tool_calls: xml
reasoning: {format: think, when: by_default, prefilled: true}
variants:
  no-thinking: {reasoning: {default: false}}
  math: {defaults: {temperature: 1.0, top_p: 0.95, top_k: 20, repetition_penalty: 1.0}}
