family: nemotron-3-nano
unless: omni
source: "Nemotron 3 Nano 30B model card (publisher's text, grade A)"
thinking:
  defaults: {temperature: 1.0, top_p: 1.0}
tool_calls: xml
reasoning: {format: think, when: by_default, prefilled: true}
variants:
  no-thinking: {reasoning: {default: false}}
  tools: {thinking: {defaults: {temperature: 0.6, top_p: 0.95}}}
template: {bos: false}
