/* Words that several of this folder's messages end with. */
#ifndef LS_TOKENIZER_ADVICE_H
#define LS_TOKENIZER_ADVICE_H

#define LS_USE_IDS "choose another model, or give this one token ids with `lockstep logits --ids`"
#define LS_USE_RAW "use --raw and write the prompt in the form that the model expects"

#endif
