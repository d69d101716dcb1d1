family: kimi-k2
source: "MoonshotAI/Kimi-K2 README (publisher's text, grade A)"
defaults: {temperature: 0.6}
reasoning: {when: never}
template: {bos: false}
