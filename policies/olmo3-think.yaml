family: olmo3 * think
source: "Olmo 3 Think model card (publisher's text, grade A)"
defaults: {temperature: 0.6, top_p: 0.95}
reasoning: {format: think, when: always, prefilled: true}
template: {bos: false}
