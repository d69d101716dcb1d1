family: [granite4, granite4.0]
unless: [vision, speech, preview]
source: "IBM's Granite 4.0 guide (publisher's text, grade A)"
defaults: {temperature: 0}
tool_calls: hermes
reasoning: {when: never}
template: {bos: false}
