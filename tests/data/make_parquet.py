"""Writes chats.parquet for test_data_files.c, with pyarrow. The rows are model-written."""

import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def call(arguments: dict[str, object]) -> dict[str, object]:
    return {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}


def main() -> None:
    ask = {"role": "user", "content": 'a "quoted"\nquestion'}
    answer = {"role": "assistant", "content": "b"}
    rows = {
        "picture": [b"\xff\x00", None, b"", b""],
        "messages": [[ask, answer], [ask, call({"n": 3, "x": 0.1})], [ask, call({"on": True})], None],
        "input_ids": [None, None, None, [97, 98, 99]],
        "chat_template_kwargs": [{"day": datetime.date(2024, 1, 2)}, None, None, None],
    }
    pq.write_table(pa.table(rows), Path(__file__).with_name("chats.parquet"), row_group_size=3, store_schema=False)


if __name__ == "__main__":
    main()
