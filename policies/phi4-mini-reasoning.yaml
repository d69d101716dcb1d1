family: phi4-mini * reasoning
source: "Phi-4-mini-reasoning model card, example code (publisher's example, grade A)"
defaults: {temperature: 0.8, top_p: 0.95}
reasoning: {format: think, when: always}
template: {bos: false}
