"""The Python module, on the example model. ONEWAY_LIBRARY names the built library; see run.sh."""

import contextlib
import datetime
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import oneway

MODEL = Path(__file__).parents[2] / "examples" / "tiny-model"
ON_CPU: dict[str, Any] = {"device": "cpu", "threads": 1, "precision": "f32", "quiet": True}
ROWS = [
    {"prompt": f"What is the capital of {country}?", "completion": side}
    for country, side in (("Portugal", "west"), ("Japan", "east"), ("Spain", "west"), ("China", "east"))
]


class Array:
    def tolist(self) -> list[int]:
        return [5, 6, 7]


class Frame:
    """As much of pandas' DataFrame as is used."""

    columns = ["text", "when", "score"]

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def itertuples(self, index: bool, name: None) -> Iterator[tuple[Any, ...]]:
        return iter([("Café", datetime.date(2020, 1, 2), float("nan"))])


class ModuleTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def train(self, name: str = "out", **options: Any) -> oneway.Run:
        given: dict[str, Any] = {"model": MODEL, "data": ROWS, "steps": 6, "lr": 1e-2, "output": self.folder / name}
        return oneway.train(**(given | ON_CPU | options))

    def weights(self, name: str) -> bytes:
        return (self.folder / name / "adapter_model.safetensors").read_bytes()

    def test_records_train_as_their_file_does_and_updates_are_the_logs(self) -> None:
        file = self.folder / "rows.jsonl"
        file.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
        seen: list[oneway.Metrics] = []
        run = self.train(data=[iter(ROWS[:1]), ROWS[1:]], on_update=seen.append, targets=["q_proj", "v_proj"])
        self.train("from-file", data=file, targets="q_proj,v_proj", no_shuffle=False)
        self.assertEqual(self.weights("out"), self.weights("from-file"))
        self.assertEqual((seen, run.best), (run.updates, None))
        lines = [json.loads(line) for line in (run.output / "metrics.jsonl").read_text().splitlines()]
        for metrics, line in zip(seen, lines, strict=True):
            for key in ("step", "loss", "grad_norm", "lr", "records", "tokens", "target_tokens", "peak_bytes"):
                self.assertAlmostEqual(getattr(metrics, key), line[key], delta=1e-6 * line[key])

    def test_each_command_gives_its_result(self) -> None:
        seen: list[oneway.Evaluation] = []
        scoring: dict[str, Any] = {"metric": "exact", "max_new_tokens": 8}
        run = self.train(
            steps=40, train_embeddings=True, eval_data=ROWS[:2], eval_every=40, on_eval=seen.append, **scoring
        )
        self.assertEqual([(point.step, point.score) for point in seen], [(0, 0), (40, 1)])
        assert run.best
        loss = oneway.eval(adapter=run.best, data=ROWS[:2], **ON_CPU)["loss"]
        self.assertAlmostEqual(loss, seen[-1].loss, places=6)
        scored = oneway.eval(adapter=run.best, data=ROWS, **scoring, **ON_CPU)
        self.assertEqual((scored["score"], scored["base_score"]), (1, 0))
        merged = oneway.export(adapter=run.output, output=self.folder / "merged", quiet=True)
        answers = oneway.generate(model=merged, data=ROWS, temperature=0, **ON_CPU)
        self.assertEqual([answer.text for answer in answers], ["west", "east", "west", "east"])
        self.assertEqual(oneway.generate(model=merged, prompt=ROWS[1]["prompt"], temperature=0, **ON_CPU), answers[1])
        self.assertLessEqual(oneway.plan(model=MODEL, data=ROWS, memory="200M", **ON_CPU)["peak_bytes"], 200 << 20)

    def test_tables_and_arrays_are_records(self) -> None:
        def inspect(data: Any, **options: Any) -> list[dict[str, Any]]:
            return oneway.inspect(model=MODEL, data=data, quiet=True, **options)

        self.assertEqual(inspect(Frame()), inspect([{"body": "Café"}], columns={"text": "body"}))
        self.assertEqual(inspect([{"input_ids": Array()}])[0]["input_ids"], [5, 6, 7])
        for data, cause in (
            ({"train": ROWS}, "give one of its splits"),
            ([ROWS[0], "text"], r"data\[1\] is a str"),
            ([{"text": "a", "image": b""}], r"data\[0\]: it holds a bytes"),
            ([ROWS[0], {"prompt": "a", "completion": float("nan")}], 'callback:data:2: "completion" has no value'),
        ):
            with self.assertRaisesRegex(oneway.Refused, cause):
                inspect(data)

    def test_errors_are_exceptions(self) -> None:
        def broken() -> Iterator[dict[str, str]]:
            yield ROWS[0]
            raise KeyError("mine")

        with self.assertRaisesRegex(oneway.Refused, "--lr"):
            self.train(learning_rate=1)
        with self.assertRaisesRegex(oneway.Refused, "NUL"):
            self.train(system="a\0b")
        with self.assertRaisesRegex(KeyError, "mine"):
            self.train(data=broken())
        self.assertFalse((self.folder / "out").exists())

    def test_a_reward_is_a_function_of_a_batch(self) -> None:
        calls = []

        def length(completions: list[str]) -> list[int]:
            return [len(text) for text in completions]

        def bonus(prompts: list[str], points: list[int], **_columns: Any) -> list[int]:
            calls.append(prompts)
            return points

        data = [{"prompt": "a", "points": 1000}, {"prompt": "b", "points": 3000}]
        grpo: dict[str, Any] = {
            "objective": "grpo",
            "data": data,
            "steps": 2,
            "group_size": 3,
            "max_new_tokens": 4,
            "temperature": 5,
        }
        run = self.train(reward=[length, bonus], no_shuffle=True, **grpo)
        self.assertEqual(calls, 2 * [["a", "a", "a", "b", "b", "b"]])
        self.assertTrue(2000 < run.updates[0].figures["reward"] < 2100)
        self.assertEqual(run.updates[0].figures["reward/bonus"], 2000)
        self.assertEqual(oneway.compare(run.output, quiet=True)[0]["step"], 2)
        self.assertEqual(oneway.eval(model=MODEL, data=data, metric=bonus, max_new_tokens=1, **ON_CPU)["score"], 2000)
        for reward, kind, cause in (
            (lambda completions: 1 / 0, ZeroDivisionError, "zero"),
            (lambda completions: [1], oneway.Failed, "1 rewards for 6 completions"),
            (lambda completions: 1, oneway.Failed, "must return a list"),
            (lambda completions: [float("nan")] * 6, oneway.Failed, "a finite number"),
        ):
            with self.assertRaisesRegex(kind, cause):
                self.train("faulty", reward=reward, overwrite=True, **grpo)

    def test_ctrl_c_saves_and_the_run_resumes(self) -> None:
        self.train("unbroken", steps=20)
        due = threading.Event()

        def interrupt() -> None:  # from outside, so that it may come at any moment
            due.wait()
            os.kill(os.getpid(), signal.SIGINT)

        def pace(metrics: oneway.Metrics) -> None:
            due.set()
            if metrics.step == 15:
                thread.join()

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
        thread = threading.Thread(target=interrupt)
        thread.start()
        with self.assertRaises(KeyboardInterrupt):
            self.train(steps=20, on_update=pace)
        self.assertIs(signal.getsignal(signal.SIGINT), signal.default_int_handler)
        self.assertNotEqual(self.weights("out"), self.weights("unbroken"))
        with self.assertRaisesRegex(oneway.Refused, "give it again"):
            oneway.train(output=self.folder / "out", resume=True, quiet=True)
        resumed = oneway.train(output=self.folder / "out", data=ROWS, resume=True, quiet=True)
        self.assertGreater(resumed.updates[0].step, 1)
        self.assertEqual(self.weights("out"), self.weights("unbroken"))

    def test_sigterm_ends_the_process_after_the_save(self) -> None:
        script = f"""import oneway, os
oneway.train(model={str(MODEL)!r}, data={ROWS!r}, output={str(self.folder)!r}, steps=9, **{ON_CPU!r},
             on_update=lambda metrics: os.kill(os.getpid(), {signal.SIGTERM.value}))"""
        self.assertEqual(subprocess.run([sys.executable, "-c", script]).returncode, -signal.SIGTERM)
        self.assertTrue(self.weights("."))

    def test_a_notebook_gets_a_bar_and_messages_stay_text(self) -> None:
        with mock.patch.dict(sys.modules, ipykernel=sys), contextlib.redirect_stdout(io.StringIO()) as shown:
            self.train("\x1b[2J", quiet=False)
        self.assertRegex(shown.getvalue(), r"update 1/6 \[###\.{17}\] loss [^\n]* left\r")
        self.assertRegex(shown.getvalue(), r"\rupdate 6/6 \[#{20}\] loss \d+\.\d+ *\n")
        self.assertIn("\\x1b[2J", shown.getvalue())
        self.assertNotIn("\x1b", shown.getvalue())


if __name__ == "__main__":
    unittest.main()
