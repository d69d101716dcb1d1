family: [smollm2, smollm2-1.7b]
source: "SmolLM2-1.7B-Instruct model card, example code (publisher's text, grade A)"
defaults: {temperature: 0.2, top_p: 0.9}
reasoning: {when: never}
template: {bos: false}
