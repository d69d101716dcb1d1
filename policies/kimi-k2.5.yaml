family: kimi-k2.5
source: "MoonshotAI/Kimi-K2.5 README (publisher's text, grade A)"
defaults: {temperature: 0.6, top_p: 0.95}
thinking:
  defaults: {temperature: 1.0}
reasoning: {format: think, when: by_default, prefilled: true, switch: thinking}
