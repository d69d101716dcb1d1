family: olmo3 * instruct
source: "Olmo 3 Instruct model card (publisher's text, grade A)"
defaults: {temperature: 0.6, top_p: 0.95}
tool_calls: olmo3
reasoning: {when: never}
template: {bos: false}
