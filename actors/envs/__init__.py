"""Single environments behind one interface, `Emulator`: Gymnasium, Atari and ViZDoom. `base` says how to add one."""
