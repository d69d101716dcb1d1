family: [lfm2, lfm2-1.2b, lfm2-2.6b]
unless: [vl, audio]
source: "Liquid4All/docs, text generation and prompting (publisher's text, grade A)"
defaults: {temperature: 0.3, min_p: 0.15, repetition_penalty: 1.05}
tool_calls: lfm2
reasoning: {when: never}
template: {bos: true}
