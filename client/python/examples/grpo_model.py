"""The task, the language model and the loss of grpo.py. Nothing here knows of replayring.

The task is to spell a word backwards and then stop: the answer to "..cab" is "bac$".
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

LETTERS = "abcd"
VOCABULARY = LETTERS + "$."
END, BLANK = VOCABULARY.index("$"), VOCABULARY.index(".")
PROMPT_LENGTH, LONGEST_COMPLETION = 5, 6
WIDTH, HEADS, CLIP, ENTROPY_BONUS = 48, 4, 0.2, 0.05


def spell(tokens: Any) -> str:
    return "".join(VOCABULARY[token] for token in tokens)


def draw_prompts(count: int) -> Any:
    """Words of any length that fits, with blanks in front."""
    letters = torch.randint(len(LETTERS), (count, PROMPT_LENGTH))
    blanks = torch.randint(PROMPT_LENGTH, (count, 1))
    return letters.masked_fill(torch.arange(PROMPT_LENGTH) < blanks, BLANK)


def reward(prompt: Any, completion: Any) -> np.float32:
    """The share of places at which the completion agrees with the answer."""
    answer, given = spell(prompt).lstrip(".")[::-1] + "$", spell(completion)
    agreeing = sum(a == b for a, b in zip(answer, given, strict=False))
    return np.float32(agreeing / max(len(answer), len(given)))


class LanguageModel(nn.Module):  # type: ignore[misc]
    """A causal transformer of one layer."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(len(VOCABULARY), WIDTH)
        self.places = nn.Embedding(PROMPT_LENGTH + LONGEST_COMPLETION, WIDTH)
        self.layer = nn.TransformerEncoderLayer(
            WIDTH, HEADS, 2 * WIDTH, dropout=0, batch_first=True, norm_first=True
        )
        # It never writes a blank.
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, END + 1))

    def forward(self, text: Any) -> Any:
        """For each place, the logarithm of each token's chance to come next."""
        length = text.shape[1]
        hidden = self.tokens(text) + self.places.weight[:length]
        causal = nn.Transformer.generate_square_subsequent_mask(length)
        return self.head(self.layer(hidden, causal, is_causal=True)).log_softmax(-1)

    def complete(self, prompts: Any) -> tuple[list[Any], list[Any]]:
        """Samples a completion of each prompt. Returns their tokens and the tokens' log-probs."""
        text, steps = prompts, []
        with torch.no_grad():
            for _ in range(LONGEST_COMPLETION):
                choices = self(text)[:, -1]
                token = torch.multinomial(choices.exp(), 1)
                text = torch.cat([text, token], 1)
                steps.append(choices.gather(1, token))
        tokens, log_probs = text[:, PROMPT_LENGTH:].numpy(), torch.cat(steps, 1).numpy()
        is_end = tokens == END
        is_kept = is_end.cumsum(1) - is_end == 0
        return (
            [row[kept] for row, kept in zip(tokens, is_kept, strict=True)],
            [row[kept] for row, kept in zip(log_probs, is_kept, strict=True)],
        )


def grpo_loss(
    model: LanguageModel, prompts: Any, completions: Any, mask: Any, log_probs: Any, rewards: Any
) -> Any:
    """`rewards` is [groups, completions of each]. The rest have a row for each completion.

    There is no critic: a completion is as good as its reward is above the others of its group.
    """
    advantage = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
    advantage = advantage.reshape(-1, 1)
    choices = model(torch.cat([prompts, completions[:, :-1]], 1))[:, PROMPT_LENGTH - 1 :]
    # This corrects for the older policy that wrote the completions.
    ratio = (choices.gather(2, completions[..., None])[..., 0] - log_probs).exp()
    gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    entropy = -(choices.exp() * choices).sum(-1)
    return -(gain + ENTROPY_BONUS * entropy)[mask].mean()
