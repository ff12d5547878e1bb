"""The window in which a person plays episodes that become demonstrations."""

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

REWIND = "backspace"
KEEP = "return"
DISCARD = "delete"
QUIT = "escape"
HELP = "Backspace rewinds, Enter ends and keeps an episode, Delete discards it, and Esc keeps it and quits."
_REWINDABLE_STEPS = 3000
_SIZE = 800, 600


class Window:
    """A pygame window that shows the emulator's screen and reads the keyboard."""

    def __init__(self, title: str, keyboard: Keyboard) -> None:
        try:
            self._surface = pygame.display.set_mode(_SIZE)
            if pygame.display.get_driver() in ("offscreen", "dummy"):
                raise pygame.error("no display was found")
        except pygame.error as error:
            raise MenteeError(f"Recording needs a screen: {error}. Record on a desktop, and copy the file.") from None
        self._title = title
        self._status = ""
        for key in set().union(*keyboard.chords):
            if not _is_free_key(key):
                raise MenteeError(
                    f"--keys: {key!r} is no free key. Use letters, digits, up, down, left, right or space."
                )
        self._clock = pygame.time.Clock()
        self._held: set[str] = set()

    def keys(self, rate: float) -> tuple[set[str], set[str]]:
        """Wait for the next of `rate` ticks a second. Return the keys down since the last, and those newly pressed."""
        self._clock.tick(rate)
        pressed = set()
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                pressed.add(QUIT)
            elif event.type == pygame.KEYDOWN:
                pressed.add(pygame.key.name(event.key))
                self._held.add(pygame.key.name(event.key))
            elif event.type == pygame.KEYUP:
                self._held.discard(pygame.key.name(event.key))
        return self._held | pressed, pressed

    def show(self, screen: Any, status: str) -> None:
        if screen is not None:
            image = pygame.surfarray.make_surface(screen.swapaxes(0, 1))
            self._surface.blit(pygame.transform.scale(image, _SIZE))
        if status != self._status:
            pygame.display.set_caption(f"{self._title}   {status}")
            self._status = status
        pygame.display.flip()

    def close(self) -> None:
        pygame.display.quit()


def _is_free_key(key: str) -> bool:
    """Return whether pygame knows a key by this name, and the window does not use it for a command."""
    try:
        return pygame.key.name(pygame.key.key_code(key)) == key and key not in (REWIND, KEEP, DISCARD, QUIT)
    except ValueError:
        return False


def play_in_window(
    env: RewindableEnv, start_states: Iterator[SavedState], keyboard: Keyboard, speed: float
) -> Iterator[LoggedEpisode]:
    """Let a person play from each start state until they quit, and yield each kept episode as soon as it ends."""
    settings = env.emulator.settings
    rate = speed * env.emulator.frames_per_second / (settings.frame_skip or 1)
    with closing(Window(f"Mentee: {settings.id}", keyboard)) as window:
        for start in start_states:
            env.restore(start)
            try:
                ending = _play(env, window, keyboard, rate)
            except KeyboardInterrupt:
                ending = QUIT
            if ending != DISCARD and len(env.actions) > len(start.actions):
                yield LoggedEpisode.leading_to(env.save(), lead_in=len(start.actions))
            if ending == QUIT:
                return


def _play(env: RewindableEnv, window: Window, keyboard: Keyboard, rate: float) -> str:
    """Play one episode, and return how it ended: `KEEP`, `DISCARD` or `QUIT`.

    Play is paused at the start and after a rewind, until an action's key is pressed.
    """
    history: deque[SavedState] = deque(maxlen=_REWINDABLE_STEPS)  # from before each step
    paused = True
    while True:
        screen = env.emulator.screen()
        numbers = "" if screen is not None else f"   {env.emulator.ram().round(2)}"
        hint = f"   Keys: {keyboard}" if paused else ""
        window.show(screen, f"Step {len(env.actions):,}   Score {env.score:,g}{numbers}{hint}")
        down, pressed = window.keys(rate)
        if commands := pressed & {KEEP, DISCARD, QUIT}:
            return QUIT if QUIT in commands else commands.pop()
        if REWIND in down:
            paused = True
            _step_back(env, history)
            continue
        if any(chord & pressed for chord in keyboard.chords):
            paused = False
        action = None if paused else keyboard.action(down)
        if action is not None:
            history.append(env.save())
            step = env.play(action)
            if step.terminated or step.truncated:
                return KEEP


def _step_back(env: RewindableEnv, history: deque[SavedState]) -> None:
    if not history:
        return
    wanted = history.pop()
    if history:
        # Go back two steps and replay one, since a restored emulator has not drawn its screen yet.
        env.restore(history[-1])
        env.play(int(wanted.actions[-1]))
    else:
        env.restore(wanted)
