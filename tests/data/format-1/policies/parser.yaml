match: [document-parser, "invoices-*"]
extends: qwen3.5
source: Written for this test
reproducible: pinned
defaults: {temperature: 0.6, top_p: 0.9}
force: {top_k: 30}
clamp: {max_tokens: [1, 4096]}
thinking:
  defaults: {temperature: 0.9}
  force: {presence_penalty: 1}
  clamp: {top_p: [0.5, 0.95]}
  warn_on_greedy: true
reasoning: {budget: 4}
mend_tables: true
