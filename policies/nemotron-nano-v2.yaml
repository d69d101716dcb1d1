family: nemotron-nano * v2
unless: vl
source: "Nemotron Nano v2 model card and chat template (publisher's text, grade A)"
defaults: {temperature: 0}
thinking:
  defaults: {temperature: 0.6, top_p: 0.95}
tool_calls: nemotron
reasoning: {format: think, when: by_default, prefilled: true, switch: slash, slash: anywhere}
template: {bos: false}
