# The shipped weights of the published methods, and the tables that compare them. See docs/methods.md.
PUBLISHED := fisherface fisher-hierarchy ica edge-grid bow vlad
# FER+ is mostly neutral and happy faces: full balance would trade much of their accuracy for the rare labels.
FITTING := -o balance=0.3 -o precision=0.6
FITTING_bow := -o most=2500
FITTING_vlad := -o most=2500

.PHONY: method-weights comparison
method-weights: $(PUBLISHED:%=weights-%) weights-ratio-template

weights-ratio-template: .venv/.test
	$(BIN)/python -m emosense.models.pretraining.template_masks $(DATA)

weights-%: .venv/.test
	$(BIN)/emosense train $(DATA)/ferplus --cropped --method $* $(FITTING) $(FITTING_$*) --seed 0 \
	  --out models/weights/$*.npz

comparison: .venv/.test
	$(BIN)/emosense study table $(DATA) --into docs/methods.md $(ARGS)
