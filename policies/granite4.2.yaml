family: granite4.2
unless: [vision, speech]
source: "Granite 4.2 model card (publisher's text, grade A)"
defaults: {temperature: 1.0, top_p: 0.95}
reasoning: {format: think, when: by_default, prefilled: true}
