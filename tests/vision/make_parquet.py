"""Writes the Parquet files of test_image_records.c.

images.parquet has the first and third golden records, as `datasets` stores them. unmarked.parquet has text as bytes.
"""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent


def main() -> None:
    records = [json.loads(line) for line in (HERE / "goldens/records.jsonl").read_text().splitlines()]
    rows = [
        {
            "messages": record["messages"],
            "images": [
                {"bytes": (HERE / "goldens" / name).read_bytes(), "path": name} for name in record.get("images", [])
            ],
        }
        for record in (records[0], records[2])
    ]
    pq.write_table(pa.Table.from_pylist(rows), HERE / "images.parquet", store_schema=False, write_statistics=False)
    unmarked = pa.Table.from_pylist([{"prompt": b"BMW or not?", "completion": b"a dog."}])
    pq.write_table(unmarked, HERE / "unmarked.parquet", store_schema=False, write_statistics=False)


if __name__ == "__main__":
    main()
