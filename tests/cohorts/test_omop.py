import io

import pandas as pd
import pytest
from needs import in_postgres

import casemix as cm

TABLES = {
    "person": """person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth,\
race_concept_id,ethnicity_concept_id,provider_id
        1,8532,1940,3,2,0,0,7
        2,8507,1941,,,0,0,7
        3,8507,1942,1,1,0,0,7""",
    "death": "person_id,death_date\n3,2010-12-01",
    "provider": "provider_id,specialty_concept_id\n7,30",
    "concept": """concept_id,concept_name,vocabulary_id,concept_class_id,concept_code
        8532,FEMALE,Gender,Gender,F
        8507,MALE,Gender,Gender,M
        10,Mood,SNOMED,Disorder,1
        11,Bipolar,SNOMED,Disorder,2
        12,Bipolar,ICD9CM,Code,296.50
        20,lithium,RxNorm,Ingredient,3
        21,Tablet,RxNorm,Drug,4
        22,Capsule,RxNorm,Drug,5
        23,Lithium,ATC,ATC 4th,N05AN
        30,Psychiatry,Specialty,Specialty,26""",
    "concept_ancestor": """ancestor_concept_id,descendant_concept_id
        10,11\n20,21\n20,22\n23,21\n23,22""",
    "visit_occurrence": """visit_occurrence_id,person_id,visit_concept_id,visit_start_date,\
visit_end_date,provider_id
        1,1,9202,2010-05-01,2010-05-01,
        2,2,9201,2010-12-30,2011-01-05,7
        3,1,9201,2011-02-01,2011-02-03,
        4,3,9202,2010-05-01,2010-05-01,
        5,2,9202,2010-06-01,2010-06-01,7""",
    "condition_occurrence": """person_id,condition_concept_id,condition_source_concept_id,\
condition_start_date,condition_status_concept_id,visit_occurrence_id
        1,11,12,2010-05-01,,1
        2,11,12,2010-12-30,32902,2
        1,11,12,2011-02-01,32902,3
        2,11,12,2011-02-01,32902,""",
    "drug_exposure": """person_id,drug_concept_id,drug_source_concept_id,\
drug_exposure_start_date,days_supply
        1,21,0,2010-09-24,30
        1,22,0,2010-10-14,30""",
}
COHORT = """
omop = "omop"
start = 2010-01-01
end = 2011-04-01
validation = 0
outcome = { events = "stay" }
[events]
stay = { icd9 = "296", principal = true, where = { visit_concept_id = 9201 } }
mood = { omop = 10 }
drug = { drug_class = "N05*" }
psychiatry = { specialty = "psychiatry" }
[features]
sex = { patient = "sex" }
mood = { count = "mood" }
psychiatry = { count = "psychiatry" }
pdc = { days_covered = "drug" }
"""


@pytest.mark.parametrize("kind", ["csv", "parquet", "postgres"])
def test_omop_needs_no_mapping(kind, tmp_path):
    """Patient 2's stay has not ended by the index date, so it counts but is not coded yet."""
    tables = {name: pd.read_csv(io.StringIO(text)) for name, text in TABLES.items()}
    database = f'database = "{in_postgres("omop", tables)}"' if kind == "postgres" else ""
    (tmp_path / "omop").mkdir()
    for name, table in tables.items() if not database else ():
        getattr(table, f"to_{kind}")(tmp_path / f"omop/{name.upper()}.{kind}", index=False)
    (tmp_path / "cohort.toml").write_text(database + COHORT)
    built = cm.read_cohort(tmp_path / "cohort.toml").build(tmp_path / "out")
    found = built.table().drop(columns="index_date").astype({"patient": int}).sort_values("patient")
    assert found.fillna(-1).values.tolist() == [
        [1, 70, "FEMALE", 1, 0, 0.6, 1],
        [2, 69, "MALE", 0, 2, -1, 0],
    ]
    assert "'procedure_occurrence', 'measurement'" in " ".join(built.summary["cautions"])
