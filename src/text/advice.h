/* Words that several of this folder's messages end with. */
#ifndef LS_TEXT_ADVICE_H
#define LS_TEXT_ADVICE_H

#define LS_USE_IDS "choose another model, or give this one token ids with `lockstep logits --ids`"
#define LS_USE_RAW "use --raw and write the prompt in the form that the model expects"
#define LS_NO_SENTENCEPIECE "the tokenizer is SentencePiece, and Lockstep reads only byte-level BPE; " LS_USE_IDS

#endif
