family: phi4-reasoning
unless: vision
source: "A 2025 survey of model cards, and the Phi-4-reasoning card (second-hand, grade B)"
defaults: {temperature: 0.8, top_p: 0.95, top_k: 50}
warn_on_greedy: true
reasoning: {format: think, when: always}
