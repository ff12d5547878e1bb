from pathlib import Path

CODE = [int(digit) for digit in Path(__file__).with_name("code.txt").read_text().split()]
