"""The only code that loads and unloads models: a reload, a trial of a cure, and the way back."""
