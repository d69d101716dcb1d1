# With thinking off, the README says only that the temperature should be below 0.6.
family: [exaone4, exaone4.0]
source: "LG-AI-EXAONE/EXAONE-4.0 README (publisher's text, grade A)"
thinking:
  defaults: {temperature: 0.6, top_p: 0.95}
reasoning: {format: think, when: on_request, prefilled: true}
