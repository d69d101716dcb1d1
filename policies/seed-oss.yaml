family: seed-oss
source: "ByteDance-Seed/seed-oss README (publisher's text, grade A)"
defaults: {temperature: 1.1, top_p: 0.95}
tool_calls: seed-oss
reasoning: {format: seed-oss, when: by_default, switch: thinking_budget}
