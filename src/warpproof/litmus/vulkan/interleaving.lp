% Keeps only the executions that some interleaving of the threads gives. The others are weak.

{ runs_before(V,W); runs_before(W,V) } = 1 :- write(V), write(W), overlap(V,W), V < W.
then(A,B) :- runs_before(A,B).
then(A,B) :- program_ordered(A,B).
then(A,B) :- system_synchronizes_with(A,B).
then(A,B) :- program_ordered(A,C), control_barrier(C,I), control_barrier(B,I), in_each_scope(C,B).
then(A,B) :- edge(A,B,_).
then(R,W) :- reads_from(V,R), runs_before(V,W), R != W.
#edge (A,B) : then(A,B).
