family: gpt-oss
unless: safeguard
source: "openai/gpt-oss README and chat template (publisher's text, grade A)"
defaults: {temperature: 1.0, top_p: 1.0}
tool_calls: harmony
reasoning: {format: harmony, when: always, efforts: [low, medium, high]}
template: {reasoning_key: thinking, full_tools: true, bos: false}
