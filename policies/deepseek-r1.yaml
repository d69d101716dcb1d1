# The README gives a temperature of 0.5 to 0.7 as the cure for endless repetition.
family: [deepseek-r1, deepseek-r1-1.5b, r1-distill]
source: "deepseek-ai/DeepSeek-R1 README; top_p is from its evaluation (publisher's text, grade A)"
defaults: {temperature: 0.6, top_p: 0.95}
warn_on_greedy: true
reasoning: {format: think, when: always, prefilled: true}
template: {bos: true}
