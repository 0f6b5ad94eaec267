<?xml version="1.0" encoding="utf-8"?>
<testsuites name="torchtestkit">
<testsuite name="torch 2.13.0+cpu" tests="51" failures="6" errors="2" skipped="11" time="2.165">
<properties><property name="TORCHTESTKIT_COMPILE_BACKEND" value="eager"/><property name="TORCHTESTKIT_DEVICES" value="cpu"/><property name="channel" value="stable"/><property name="cuda" value="none"/><property name="devices" value="cpu"/><property name="nccl" value="none"/><property name="platform" value="Linux x86_64"/><property name="python" value="3.11.7"/><property name="torch" value="2.13.0+cpu"/></properties>
<testcase classname="test_variants.TestAxesCPU" name="test_compiled_n_2_cpu" time="0.002"/>
<testcase classname="test_variants.TestAxesCPU" name="test_compiled_n_2_cpu_compiled" time="1.103"/>
<testcase classname="test_variants.TestAxesCPU" name="test_dtype_n_2_m_3_cpu_bfloat16" time="0.001"/>
<testcase classname="test_variants.TestAxesCPU" name="test_dtype_n_2_m_3_cpu_float16" time="0.000"/>
<testcase classname="test_variants.TestAxesCPU" name="test_dtype_n_2_m_3_cpu_int32" time="0.000"/>
<testcase classname="test_variants.TestAxesCPU" name="test_elsewhere" time="0.000"><skipped type="skip" message="runs on cuda alone; this run has cpu"/></testcase>
<testcase classname="test_variants.TestAxesCPU" name="test_seeded_n_2_cpu" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_plain" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_stacked_a_1_b_2_c_6_d_is7" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_stacked_a_1_b_2_c_five_d_is7" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_stacked_a_3_b_4_c_6_d_is7" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_stacked_a_3_b_4_c_five_d_is7" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_0_5" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_13" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_14" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_1_x" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_2_3" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_FAST" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_None" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_True" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value__1" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_a_b" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_cpu" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_dict" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_int8" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_sin" time="0.000"/>
<testcase classname="test_variants.TestIds" name="test_value_value_strided" time="0.000"/>
<testcase classname="test_variants.TestKnownCPU" name="test_by_compiled_cpu" time="0.001"/>
<testcase classname="test_variants.TestKnownCPU" name="test_by_compiled_cpu_compiled" time="0.039"><skipped type="expected failure" message="wrong when compiled"/></testcase>
<testcase classname="test_variants.TestKnownCPU" name="test_by_device_cpu" time="0.001"><skipped type="expected failure" message="wrong on two devices"/></testcase>
<testcase classname="test_variants.TestKnownCPU" name="test_by_dtype_cpu_bfloat16" time="0.000"><skipped type="expected failure" message="too few bits"/></testcase>
<testcase classname="test_variants.TestKnownCPU" name="test_by_dtype_cpu_float16" time="0.000"><skipped type="expected failure" message="too few bits"/></testcase>
<testcase classname="test_variants.TestKnownCPU" name="test_by_dtype_cpu_float32" time="0.000"/>
<testcase classname="test_variants.TestKnownCPU" name="test_by_dtype_cpu_float64" time="0.000"/>
<testcase classname="test_variants.TestKnownCPU" name="test_by_match_text_listed_cpu" time="0.000"><skipped type="expected failure" message="one of the two errors"/></testcase>
<testcase classname="test_variants.TestKnownCPU" name="test_by_match_text_other_cpu" time="0.000"><error type="ValueError" message="other error">Traceback (most recent call last):
  File "/project/test_variants.py", line 102, in test_by_match
    raise ValueError(f"{text} error")
ValueError: other error
This is not the expected failure (one of the two errors).
Rerun: TORCHTESTKIT_DEVICES=cpu TORCHTESTKIT_COMPILE_BACKEND=eager TORCHTESTKIT_KNOWN_FAILURES=/project/known.toml python -m unittest test_variants.TestKnownCPU.test_by_match_text_other_cpu
</error></testcase>
<testcase classname="test_variants.TestKnownCPU" name="test_by_torch_cpu" time="0.001"><failure type="AssertionError" message="None">Traceback (most recent call last):
  File "/project/test_variants.py", line 112, in test_by_torch
    self.fail()
AssertionError: None
Rerun: TORCHTESTKIT_DEVICES=cpu TORCHTESTKIT_COMPILE_BACKEND=eager TORCHTESTKIT_KNOWN_FAILURES=/project/known.toml python -m unittest test_variants.TestKnownCPU.test_by_torch_cpu
</failure></testcase>
<testcase classname="test_variants.TestKnownCPU" name="test_mended_cpu" time="0.000"><failure type="AssertionError" message="The test passed, but known.toml, line 32, says that it fails (it passes by now). Remove the mark.">Traceback (most recent call last):
  File "/project/test_variants.py", line 117, in test_mended
    def test_mended(self):
AssertionError: The test passed, but known.toml, line 32, says that it fails (it passes by now). Remove the mark.
Rerun: TORCHTESTKIT_DEVICES=cpu TORCHTESTKIT_COMPILE_BACKEND=eager TORCHTESTKIT_KNOWN_FAILURES=/project/known.toml python -m unittest test_variants.TestKnownCPU.test_mended_cpu
</failure></testcase>
<testcase classname="test_variants.TestKnownCPU" name="test_skipped_cpu" time="0.000"><skipped type="skip" message="it crashes"/></testcase>
<testcase classname="test_variants.TestPlain" name="test_it" time="0.000"/>
<testcase classname="test_variants.TestRanksCPU" name="test_one_fails_cpu" time="0.949"><failure type="AssertionError" message="rank 1: 1 != 0">Traceback (most recent call last):
  File "/project/test_variants.py", line 57, in test_one_fails
    self.assertEqual(self.rank, 0)
AssertionError: rank 1: 1 != 0
Rerun: TORCHTESTKIT_DEVICES=cpu TORCHTESTKIT_COMPILE_BACKEND=eager TORCHTESTKIT_KNOWN_FAILURES=/project/known.toml python -m unittest test_variants.TestRanksCPU.test_one_fails_cpu
</failure></testcase>
<testcase classname="test_variants.TestRanksCPU" name="test_sum_cpu_float32_ws1" time="0.025"/>
<testcase classname="test_variants.TestRanksCPU" name="test_sum_cpu_float32_ws2" time="0.035"/>
<testcase classname="test_variants.TestVerdicts" name="test_error" time="0.001"><error type="KeyError" message="&quot;&lt;a&gt; &amp; 'b'&quot;">Traceback (most recent call last):
  File "/project/test_variants.py", line 65, in test_error
    raise KeyError("&lt;a&gt; &amp; 'b'")
KeyError: "&lt;a&gt; &amp; 'b'"
Rerun: TORCHTESTKIT_DEVICES=cpu TORCHTESTKIT_COMPILE_BACKEND=eager TORCHTESTKIT_KNOWN_FAILURES=/project/known.toml python -m unittest test_variants.TestVerdicts.test_error
</error></testcase>
<testcase classname="test_variants.TestVerdicts" name="test_expected" time="0.000"><skipped type="expected failure" message="a bug"/></testcase>
<testcase classname="test_variants.TestVerdicts" name="test_failure" time="0.002"><failure type="AssertionError" message="2 of 2 elements differ, 100% (atol=1e-05, rtol=1.3e-06)&#10;  first at [0]: actual 1.0, expected 0.0&#10;  would pass with atol=1.1, rtol=1.3e-06">Traceback (most recent call last):
  File "/project/test_variants.py", line 62, in test_failure
    self.assertEqual(torch.ones(2), torch.zeros(2))
AssertionError: 2 of 2 elements differ, 100% (atol=1e-05, rtol=1.3e-06)
  first at [0]: actual 1.0, expected 0.0
  would pass with atol=1.1, rtol=1.3e-06
Rerun: TORCHTESTKIT_DEVICES=cpu TORCHTESTKIT_COMPILE_BACKEND=eager TORCHTESTKIT_KNOWN_FAILURES=/project/known.toml python -m unittest test_variants.TestVerdicts.test_failure
</failure></testcase>
<testcase classname="test_variants.TestVerdicts" name="test_requires" time="0.000"><skipped type="skip" message="needs torch&lt;2; found 2.13.0+cpu"/></testcase>
<testcase classname="test_variants.TestVerdicts" name="test_skip" time="0.000"><skipped type="skip" message="not today"/></testcase>
<testcase classname="test_variants.TestVerdicts" name="test_slow" time="0.000"><skipped type="skip" message="is slow; PYTORCH_TEST_WITH_SLOW=1 runs it"/></testcase>
<testcase classname="test_variants.TestVerdicts" name="test_subtests" time="0.001"><failure type="AssertionError" message="1 != 0">Traceback (most recent call last):
  File "/project/test_variants.py", line 70, in test_subtests
    self.assertEqual(n, 0)
AssertionError: 1 != 0
Rerun: TORCHTESTKIT_DEVICES=cpu TORCHTESTKIT_COMPILE_BACKEND=eager TORCHTESTKIT_KNOWN_FAILURES=/project/known.toml python -m unittest test_variants.TestVerdicts.test_subtests

Traceback (most recent call last):
  File "/project/test_variants.py", line 70, in test_subtests
    self.assertEqual(n, 0)
AssertionError: 2 != 0
Rerun: TORCHTESTKIT_DEVICES=cpu TORCHTESTKIT_COMPILE_BACKEND=eager TORCHTESTKIT_KNOWN_FAILURES=/project/known.toml python -m unittest test_variants.TestVerdicts.test_subtests
</failure></testcase>
<testcase classname="test_variants.TestVerdicts" name="test_unexpected" time="0.000"><failure type="AssertionError" message="The test passed, but @xfail says that it fails (a bug that is gone). Remove the mark.">Traceback (most recent call last):
  File "/project/test_variants.py", line 89, in test_unexpected
    def test_unexpected(self):
AssertionError: The test passed, but @xfail says that it fails (a bug that is gone). Remove the mark.
Rerun: TORCHTESTKIT_DEVICES=cpu TORCHTESTKIT_COMPILE_BACKEND=eager TORCHTESTKIT_KNOWN_FAILURES=/project/known.toml python -m unittest test_variants.TestVerdicts.test_unexpected
</failure></testcase>
</testsuite>
</testsuites>
