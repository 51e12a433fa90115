import os

import psycopg
import pyarrow as pa
import pytest
from psycopg.sql import SQL, Identifier


def require(found, what):
    """Skip without it, except under .ci/run, which installs it."""
    if not found:
        (pytest.fail if os.environ.get("CASEMIX_CI") else pytest.skip)(f"needs {what}")
    return found


def in_postgres(schema, tables):
    """Store the frames in the throwaway database of .ci/with-postgres, and return its address."""
    address = require(os.environ.get("CASEMIX_TEST_POSTGRES"), "PostgreSQL; see .ci/with-postgres")
    kinds = {"date32[day]": "date", "int64": "bigint", "double": "numeric", "large_string": "text"}
    with psycopg.connect(address, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema}")
        for name, frame in tables.items():
            table, where = pa.table(frame), Identifier(schema, name)
            columns = SQL(", ").join(
                Identifier(field.name) + SQL(" " + kinds.get(str(field.type), "timestamp"))
                for field in table.schema
            )
            connection.execute(SQL("CREATE TABLE {} ({})").format(where, columns))
            with connection.cursor().copy(SQL("COPY {} FROM STDIN").format(where)) as copy:
                for row in table.to_pylist():
                    copy.write_row(list(row.values()))
    return address
