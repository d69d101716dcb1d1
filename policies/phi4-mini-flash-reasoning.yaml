family: phi4-mini-flash * reasoning
source: "Phi-4-mini-flash-reasoning model card, example code (quotations that agree, grade C)"
defaults: {temperature: 0.6, top_p: 0.95}
reasoning: {format: think, when: always}
