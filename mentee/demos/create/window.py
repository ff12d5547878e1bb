"""A window in which a person plays, and whose games become demonstrations."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from mentee.actors.envs.rewindable import RewindableEnv, SavedState
from mentee.core.errors import MenteeError
from mentee.demos.create.keyboard import Keyboard
from mentee.demos.logs.action_log import LoggedEpisode

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

REWIND, KEEP, DISCARD, QUIT = "backspace", "return", "delete", "escape"
HELP = "Backspace rewinds, Enter ends and keeps a game, Delete discards it, and Esc keeps it and quits."
_REWINDABLE_STEPS = 3000
_SIZE = 800, 600


class Window:
    def __init__(self, title: str, keyboard: Keyboard) -> None:
        try:
            self._surface = pygame.display.set_mode(_SIZE)
            if pygame.display.get_driver() in ("offscreen", "dummy"):
                raise pygame.error("no display was found")
        except pygame.error as error:
            raise MenteeError(f"Recording needs a screen: {error}. Record on a desktop, and copy the file.") from None
        self._title, self._status = title, ""
        for key in set().union(*keyboard.chords):
            try:
                usable = pygame.key.name(pygame.key.key_code(key)) == key and key not in (REWIND, KEEP, DISCARD, QUIT)
            except ValueError:
                usable = False
            if not usable:
                raise MenteeError(
                    f"--keys: {key!r} is no free key. Use letters, digits, up, down, left, right or space."
                )
        self._clock = pygame.time.Clock()
        self._held: set[str] = set()

    def keys(self, rate: float) -> tuple[set[str], set[str]]:
        """After the next tick: the keys that were down at any time since the last, and those that went down."""
        self._clock.tick(rate)
        struck = set()
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                struck.add(QUIT)
            elif event.type == pygame.KEYDOWN:
                struck.add(pygame.key.name(event.key))
                self._held.add(pygame.key.name(event.key))
            elif event.type == pygame.KEYUP:
                self._held.discard(pygame.key.name(event.key))
        return self._held | struck, struck

    def show(self, screen: Any, status: str) -> None:
        if screen is not None:
            self._surface.blit(pygame.transform.scale(pygame.surfarray.make_surface(screen.swapaxes(0, 1)), _SIZE))
        if status != self._status:
            pygame.display.set_caption(f"{self._title}   {status}")
            self._status = status
        pygame.display.flip()

    def close(self) -> None:
        pygame.display.quit()


def record_games(
    tape: RewindableEnv, beginnings: Iterator[SavedState], keyboard: Keyboard, speed: float
) -> Iterator[LoggedEpisode]:
    """Each game as soon as it has ended, until the person quits."""
    settings = tape.emulator.settings
    rate = speed * tape.emulator.frames_per_second / (settings.frame_skip or 1)
    with closing(Window(f"Mentee: {settings.id}", keyboard)) as window:
        for beginning in beginnings:
            tape.go_to(beginning)
            try:
                ending = _play(tape, window, keyboard, rate)
            except KeyboardInterrupt:
                ending = QUIT
            if ending != DISCARD and len(tape.actions) > len(beginning.actions):
                yield LoggedEpisode.leading_to(tape.mark(), lead_in=len(beginning.actions))
            if ending == QUIT:
                return


def _play(tape: RewindableEnv, window: Window, keyboard: Keyboard, rate: float) -> str:
    """One game. It stands still at its start and after a rewind, until a key of the game's goes down."""
    marks: deque[SavedState] = deque(maxlen=_REWINDABLE_STEPS)  # from before each step
    paused = True
    while True:
        screen = tape.emulator.screen()
        seen = "" if screen is not None else f"   {tape.emulator.ram().round(2)}"
        hint = f"   Keys: {keyboard}" if paused else ""
        window.show(screen, f"Step {len(tape.actions):,}   Score {tape.score:,g}{seen}{hint}")
        down, struck = window.keys(rate)
        if orders := struck & {KEEP, DISCARD, QUIT}:
            return QUIT if QUIT in orders else orders.pop()
        if REWIND in down:
            paused = True
            _step_back(tape, marks)
            continue
        paused = paused and not any(chord & struck for chord in keyboard.chords)
        if not paused and (action := keyboard.action(down)) is not None:
            marks.append(tape.mark())
            if (step := tape.play(action)).terminated or step.truncated:
                return KEEP


def _step_back(tape: RewindableEnv, marks: deque[SavedState]) -> None:
    if not marks:
        return
    wanted = marks.pop()
    # By way of the step before, since a restored emulator has yet to draw its screen.
    tape.go_to(marks[-1] if marks else wanted)
    if marks:
        tape.play(int(wanted.actions[-1]))
