family: nemotron-3-nano
unless: omni
source: "Nemotron 3 Nano 30B model card (publisher's text, grade A)"
thinking:
  defaults: {temperature: 1.0, top_p: 1.0}
reasoning: {format: think, when: by_default, prefilled: true}
