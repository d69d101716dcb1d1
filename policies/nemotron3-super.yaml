family: nemotron-3-super
source: "Nemotron 3 Super model card (publisher's text, grade A)"
defaults: {temperature: 1.0, top_p: 0.95}
tool_calls: xml
reasoning: {format: think, when: by_default, prefilled: true}
template: {bos: false}
