family: [minimax-m2, minimax-m2.5, minimax-m2.7]
source: "MiniMax-AI/MiniMax-M2 README; Unsloth agrees for M2.5 and M2.7 (publisher's text, grade A)"
defaults: {temperature: 1.0, top_p: 0.95, top_k: 40}
reasoning: {format: think, when: always, prefilled: true}
