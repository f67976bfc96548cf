import java.io.FileInputStream;
import java.io.InputStream;
import java.util.Properties;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerStatus;

/** qdeck's ApplicationMaster. It is compiled on the node, so it keeps to Java 8 and Hadoop 2.10. */
public final class Master {
  private static final long BUSY_MILLIS = 10_000;

  public static void main(String[] arguments) throws Exception {
    Properties plan = new Properties();
    try (InputStream file = new FileInputStream("qdeck/plan.properties")) {
      plan.load(file);
    }
    Containers containers = new Containers(plan);
    Journal journal = new Journal();
    Work work =
        plan.containsKey("ranks") ? new Ranks(plan, containers, journal) : new Tasks(plan, containers, journal);
    try {
      run(work, containers, journal);
    } catch (Exception error) {
      error.printStackTrace();
      containers.finish(false, "qdeck's ApplicationMaster failed: " + error + "\n" + journal.summary());
      System.exit(1);
    }
    containers.finish(journal.allSucceeded(), journal.summary());
    System.exit(0);
  }

  private static void run(Work work, Containers containers, Journal journal) throws Exception {
    long lastChange = System.currentTimeMillis();
    while (!work.isDone()) {
      containers.want(work.containersWanted());
      // qdeck reads the journal again only when the progress has moved.
      AllocateResponse news = containers.heartbeat(journal.progress(work.taskCount()));
      for (Container container : news.getAllocatedContainers()) {
        if (work.containersWanted() == 0 || !work.accept(container)) {
          containers.release(container);
        }
        lastChange = System.currentTimeMillis();
      }
      for (ContainerStatus status : news.getCompletedContainersStatuses()) {
        work.completed(status);
        lastChange = System.currentTimeMillis();
      }
      work.tick();
      Thread.sleep(System.currentTimeMillis() - lastChange < BUSY_MILLIS ? 200 : 1000);
    }
  }
}
