family: kimi-k2 * thinking
source: "Kimi-K2-Thinking model card, evaluation settings (publisher's example, grade A)"
defaults: {temperature: 1.0}
reasoning: {format: think, when: always}
template: {bos: false}
